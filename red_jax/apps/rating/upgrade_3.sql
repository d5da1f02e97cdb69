-- Turns format 3 into format 4. `store.py` runs the statements in one transaction.

ALTER TABLE dialogues ADD COLUMN situation TEXT;

PRAGMA user_version = 4;
