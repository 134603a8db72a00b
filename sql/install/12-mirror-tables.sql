-- Mirrors of PostgreSQL tables.  All that a dump must keep is stored by name.

CREATE TABLE _mirrors (
    stream_id int PRIMARY KEY,
    source regclass NOT NULL UNIQUE,
    key text[] NOT NULL,
    columns jsonb NOT NULL,                 -- from _columns_of, as of the last DDL
    must_clear boolean NOT NULL DEFAULT true,   -- the copy starts by emptying the stream's table
    in_ddl boolean NOT NULL DEFAULT false,  -- while we run DDL of our own; never committed
    error jsonb,                            -- of the last step of the copy
    due_at timestamptz NOT NULL DEFAULT '-infinity'
);

-- The tables that hold a source's rows: itself, or its leaf partitions.
CREATE TABLE _mirror_parts (
    part regclass PRIMARY KEY,
    stream_id int NOT NULL,
    copied boolean NOT NULL DEFAULT false,
    file oid,                               -- that the blocks are of; NULL before the first step
    next_block bigint NOT NULL DEFAULT 0,
    end_block bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON _mirror_parts (stream_id);

CREATE VIEW _mirror_copies AS
SELECT m.stream_id, m.source, m.error, m.due_at, m.must_clear OR p.unfinished AS copying,
       CASE WHEN m.must_clear OR p.unfinished THEN trunc(p.done / (p.blocks + 1), 3) ELSE 1 END AS progress,
       p.rows_left
FROM _mirrors m, LATERAL (
    SELECT count(*) FILTER (WHERE NOT copied) > 0 AS unfinished,
           coalesce(sum(next_block), 0) AS done, coalesce(sum(size), 0) AS blocks,
           coalesce(sum(greatest(c.reltuples, 0)::float8 * (size - next_block) / greatest(size, 1)), 0)::bigint
               AS rows_left
    FROM _mirror_parts x JOIN pg_class c ON c.oid = x.part,
         LATERAL (SELECT CASE WHEN file IS NULL THEN c.relpages ELSE end_block END) s(size)
    WHERE x.stream_id = m.stream_id) p;

