-- Turns format 3 into format 4. `store.py` runs the statements in one transaction.

ALTER TABLE dialogues ADD COLUMN situation TEXT;

CREATE TEMP TABLE grades AS SELECT * FROM ratings;
DROP TABLE ratings;
CREATE TABLE ratings (
    assignment INTEGER NOT NULL REFERENCES assignments,
    card INTEGER NOT NULL REFERENCES cards,
    question TEXT NOT NULL,
    answer TEXT NOT NULL,
    given REAL NOT NULL,
    PRIMARY KEY (assignment, card, question)
);
INSERT INTO ratings SELECT assignment, card, 'grade', grade, 0 FROM grades;

PRAGMA user_version = 4;
