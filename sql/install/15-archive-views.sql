-- A stream's archive is a second destination, and a row of _streams in its own right.
-- It has a binding, a delivery, lanes and attempts, so that all which makes a table's
-- delivery exactly once holds for it unchanged.  It has no namespace, so no name leads
-- to it and no view shows it as a stream.  Its stream is always locked before it.

CREATE FUNCTION _archive_id(stream int) RETURNS int STABLE
RETURN (SELECT id FROM _streams WHERE archive_of = stream);

-- What can be read back of a stream's partitions: offsets [archived_from, archived_to).
CREATE VIEW _archived AS
SELECT s.archive_of AS stream_id, l.lane, l.archived_from, l.archived_to
FROM _streams s JOIN _lanes l ON l.stream_id = s.id
WHERE l.archived_to > l.archived_from;

-- From where a lane can be read without a break, in the archive and then in the source.
CREATE FUNCTION _oldest_offset(l _lanes) RETURNS bigint STABLE
RETURN least(l.earliest_offset, (SELECT archived_from FROM _archived a
                                 WHERE (a.stream_id, a.lane) = (l.stream_id, l.lane)
                                   AND archived_to >= l.earliest_offset));

-- How far the slower of a stream's destinations has come.  Replays are the table's alone.
CREATE VIEW _slowest AS
SELECT l.stream_id, l.lane, x.destination, x.committed_offset
FROM _lanes l JOIN _bindings b USING (stream_id),
     LATERAL (SELECT destination, coalesce(d.committed_offset, 0) AS committed_offset
              FROM unnest(b.destinations) destination
              LEFT JOIN _lanes d ON (d.stream_id, d.lane) = (destination, l.lane)
              WHERE l.lane >= 0 OR destination = l.stream_id
              ORDER BY 2 LIMIT 1) x;

CREATE FUNCTION _delivered_offset(l _lanes) RETURNS bigint STABLE
RETURN (SELECT committed_offset FROM _slowest WHERE (stream_id, lane) = (l.stream_id, l.lane));

-- As _backlog, for what either destination still lacks.
CREATE VIEW _undelivered AS
SELECT s.stream_id, s.lane, k.records, k.bytes, k.oldest
FROM _slowest s JOIN _backlog k ON (k.stream_id, k.lane) = (s.destination, s.lane);
