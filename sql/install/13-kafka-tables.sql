-- Streams that read Kafka.  Their partitions are rows of _lanes, like the log's.

-- It changes under the lock of the stream's row in _deliveries.
CREATE TABLE _topics (
    stream_id int PRIMARY KEY,
    cluster text NOT NULL,
    topic text NOT NULL,
    by_admin boolean NOT NULL,              -- on whose authority the cluster was named
    consumer_group text,                    -- in which servers share the topic
    receipt_lane int,                       -- then this server's own lane in the table
    start jsonb,                            -- a start position that no survey has resolved yet
    problem jsonb,                          -- why the last survey had no offsets
    group_problem jsonb,                    -- why this server is not in the group
    replaced boolean NOT NULL DEFAULT false,    -- our offsets are not those of today's topic
    record_bytes bigint NOT NULL DEFAULT 16384  -- the size of a record lately; at first a timid guess
) WITH (fillfactor = 50);

CREATE TABLE _subscriptions (
    namespace_id int,
    cluster text,
    topic_pattern text,
    options jsonb NOT NULL,
    by_admin boolean NOT NULL,
    matched text[],                         -- the topics that it has dealt with; NULL before it has looked
    problem jsonb,
    PRIMARY KEY (namespace_id, cluster, topic_pattern)
);

-- What each lane has to deliver.  Kafka's offsets have gaps, so its records are counted high.
CREATE VIEW _backlog AS
SELECT l.stream_id, l.lane, l.committed_offset, l.end_offset,
       l.end_offset - l.committed_offset AS records,
       coalesce(l.end_position - next.first_position,
                least(l.end_offset - l.committed_offset, 2147483647) * t.record_bytes, 0) AS bytes,
       coalesce(next.appended_at, l.waiting_since) AS oldest, l.assigned,
       l.committed_offset < l.earliest_offset AS is_forgotten   -- by the source
FROM _lanes l
LEFT JOIN _topics t ON t.stream_id = l.stream_id AND l.lane >= 0
LEFT JOIN LATERAL (SELECT i.first_position, i.appended_at
                   FROM _log_index i
                   WHERE (i.stream_id, i.partition) = (coalesce(l.log_id, l.stream_id), l.lane)
                     AND i.end_offset > l.committed_offset
                   ORDER BY i.end_offset LIMIT 1) next ON true
WHERE l.end_offset > l.committed_offset AND t.start IS NULL;

