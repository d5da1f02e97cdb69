-- Turns format 2 into format 3. `store.py` runs the statements in one transaction.

ALTER TABLE dialogues ADD COLUMN roles TEXT NOT NULL DEFAULT '[]';

PRAGMA user_version = 3;
