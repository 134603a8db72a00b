\pset format unaligned
\pset tuples_only on
SET search_path = ursa_mat;

-- All five types can be registered.  An unknown key is an error, a missing one a warning.
SELECT register_catalog('lake', 'ICEBERG', '{"warehouse": "s3://b/w", "s3.secret-access-key": "hidden",
                                             "token": "secret://env/TOKEN", "header.X-Key": "hidden"}');
SELECT register_catalog('delta', 'DELTA', '{"warehouse": "/srv/delta"}', '{"a": "b"}');
SELECT register_catalog('unity', 'DELTA_UC', '{"uri": "https://uc", "client-secret": "hidden"}');
SELECT register_catalog('olap', 'CLICKHOUSE', '{"dsn": "https://me:hidden@ch", "password": "hidden"}');
SELECT register_catalog('none', 'NONE', '{"warehouse": "/srv/archive"}');
SELECT * FROM catalogs ORDER BY name;

SELECT register_catalog('x', 'iceberg');
SELECT register_catalog('x', 'CLICKHOUSE', '{"pasword": "hidden"}');
SELECT register_catalog('x', 'CLICKHOUSE', '{"dsn": 1}');
SELECT register_catalog('', 'NONE');
SELECT register_catalog('none', 'NONE', '{"warehouse": "/elsewhere"}');
SELECT register_catalog('none', 'NONE', '{"warehouse": "/elsewhere"}', replace => true);
SELECT connection FROM catalogs WHERE name = 'none';
SELECT unregister_catalog('x');
SELECT unregister_catalog('x', if_exists => true);
SELECT grant_catalog('lake', 'regress_nobody');

-- Names are any text, matched exactly.
SELECT create_namespace('a''b"; --'), create_namespace('Shop');
SELECT create_namespace('Shop');
SELECT create_namespace('Shop', if_not_exists => true);
SELECT create_namespace(repeat('x', 513));
SELECT create_namespace(NULL);
SELECT create_stream('shop', 'orders');
SELECT create_stream('Shop', 'orders', '{"partitions": 2, "retention": "2 hours", "maxLogBytes": "1GB"}');
SELECT create_stream('Shop', 'orders');
SELECT create_stream('Shop', 'orders', if_not_exists => true);
SELECT namespace, stream, options FROM streams;

SELECT create_stream('Shop', 'x', '{"partitons": 2}');
SELECT create_stream('Shop', 'x', '{"partitions": 0}');
SELECT create_stream('Shop', 'x', '{"retention": "a while"}');
SELECT create_stream('Shop', 'x', '{"maxLogBytes": -1}');
SELECT create_stream('Shop', 'x', '{"source": {"type": "KAFKA"}}');
SELECT create_stream('Shop', 'x', properties => '{"a": 1}');

-- NULL keeps a document, and another replaces it.
SELECT alter_stream('Shop', 'orders', properties => '{"team": "red"}');
SELECT alter_stream('Shop', 'orders', '{"retention": 1000}');
SELECT alter_stream('Shop', 'orders', '{"partitions": 3}');
SELECT options, properties FROM streams;
SELECT count(*) FROM partitions;

-- A namespace moves between catalogs of different types.
SELECT set_namespace_policy('Shop', '{"catalogRef": "none"}');
SELECT state FROM status;
SELECT set_namespace_policy('Shop', '{"catalogRef": "delta"}');
SELECT set_namespace_policy('Shop', NULL);

-- Every change is transactional.
BEGIN;
SELECT drop_stream('Shop', 'orders'), drop_namespace('Shop'), unregister_catalog('lake');
ROLLBACK;
SELECT (SELECT count(*) FROM streams), (SELECT count(*) FROM namespaces), (SELECT count(*) FROM catalogs);

SELECT drop_namespace('Shop');
SELECT drop_stream('Shop', 'x');
SELECT drop_stream('Shop', 'x', if_exists => true), drop_stream('x', 'x', if_exists => true);
SELECT drop_stream('Shop', 'orders');
SELECT count(drop_namespace(n)) FROM unnest(ARRAY(SELECT namespace FROM namespaces)) n;
SELECT drop_namespace('Shop', if_exists => true);
SELECT count(unregister_catalog(c)) FROM unnest(ARRAY(SELECT name FROM catalogs)) c;

-- Everything public says what it is.
SELECT proname FROM pg_proc WHERE pronamespace = 'ursa_mat'::regnamespace
   AND NOT starts_with(proname, '_') AND obj_description(oid, 'pg_proc') IS NULL
UNION ALL
SELECT relname FROM pg_class WHERE relnamespace = 'ursa_mat'::regnamespace
   AND NOT starts_with(relname, '_') AND obj_description(oid, 'pg_class') IS NULL;
