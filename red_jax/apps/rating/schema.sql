-- A rating study. `PRAGMA user_version` holds the version of this schema.

CREATE TABLE study (
    design TEXT NOT NULL,  -- JSON, with what is asked and the rubric.
    consent TEXT NOT NULL,
    id TEXT NOT NULL DEFAULT ''  -- Random. It tells apart studies that are served at one address.
);

CREATE TABLE dialogues (
    dialogue INTEGER PRIMARY KEY,
    batch INTEGER NOT NULL,
    source_id TEXT NOT NULL,
    context TEXT NOT NULL,  -- A JSON list of turns.
    roles TEXT NOT NULL DEFAULT '[]',  -- Theirs. If empty, they alternate back from the speaker's.
    situation TEXT
);
CREATE INDEX dialogues_by_batch ON dialogues (batch);

CREATE TABLE cards (
    card INTEGER PRIMARY KEY,
    dialogue INTEGER NOT NULL REFERENCES dialogues,
    text TEXT NOT NULL,
    systems TEXT NOT NULL,  -- A JSON list, which is empty if no system wrote the text.
    is_check INTEGER NOT NULL
);
CREATE INDEX cards_by_dialogue ON cards (dialogue);

-- One rater's go at one batch.
CREATE TABLE assignments (
    assignment INTEGER PRIMARY KEY,
    rater TEXT NOT NULL COLLATE NOCASE,
    batch INTEGER NOT NULL,
    platform_id TEXT NOT NULL,  -- Prolific's submission.
    key_digest TEXT NOT NULL,  -- Of the rater's secret, which is also their resume code.
    code TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('open', 'approved', 'rejected', 'abandoned')),
    started REAL NOT NULL,  -- Unix time.
    touched REAL NOT NULL,
    consented REAL,  -- When the rater agreed to the terms. Format 1 did not record it.
    saves INTEGER NOT NULL DEFAULT 0,
    UNIQUE (rater, batch)
);
CREATE INDEX assignments_by_batch ON assignments (batch);
CREATE INDEX assignments_by_key ON assignments (key_digest);

-- The answer to 'grade' is 'good', 'okay' or 'bad'. The answer to 'choice' is 'won', 'lost' or 'tie',
-- for each of the two cards. The answer to a rubric's question is a step, from '1'.
CREATE TABLE ratings (
    assignment INTEGER NOT NULL REFERENCES assignments,
    card INTEGER NOT NULL REFERENCES cards,
    question TEXT NOT NULL,
    answer TEXT NOT NULL,
    given REAL NOT NULL,  -- When the rater answered, by the server's clock. 0 before format 4.
    PRIMARY KEY (assignment, card, question)
);

-- How many of each batch's places are finished or being worked on.
CREATE VIEW places AS
SELECT batch, (
    SELECT count(*) FROM assignments
    WHERE assignments.batch = dialogues.batch AND status IN ('open', 'approved')
) AS taken
FROM dialogues GROUP BY batch;
