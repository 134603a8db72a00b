\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
SET search_path = ursa_mat;

-- Registering contacts nothing, and the view hides secrets but not references to them.
SELECT register_kafka_cluster('main',
    '{"bootstrap.servers": "127.0.0.1:1", "sasl.password": "hidden", "ssl.key.pem": "hidden",
      "ssl.keystore.password": "hidden", "ssl.key.password": "secret://env/KEY"}',
    '{"url": "https://127.0.0.1:1", "basic.auth.user.info": "me:hidden", "ssl.ca.location": "/etc/ca.pem"}');
SELECT register_kafka_cluster('token', '{}', '{"url": "https://127.0.0.1:1", "bearer.auth.token": "hidden"}');
SELECT register_kafka_cluster('bare', '{}');
SELECT * FROM kafka_clusters ORDER BY name;
SELECT * FROM check_kafka_cluster('bare');
SELECT * FROM check_kafka_cluster('absent');

SELECT register_kafka_cluster('bare', '{}');
SELECT register_kafka_cluster('', '{}');
SELECT register_kafka_cluster('x', '{"retries": 1}');
SELECT register_kafka_cluster('x', '{"plugin.library.paths": "/tmp/a.so"}');
SELECT register_kafka_cluster('x', '{"ssl.engine.location": "/tmp/a.so"}');
SELECT register_kafka_cluster('x', '{"sasl.kerberos.kinit.cmd": "true"}');
SELECT register_kafka_cluster('x', '{"security.protocol": "sasl_ssl"}');
SELECT register_kafka_cluster('x', '{"isolation.level": "read_uncommitted"}');
SELECT register_kafka_cluster('x', '{"topic.auto.offset.reset": "latest"}');
SELECT register_kafka_cluster('x', '{"bootstrap.server": "127.0.0.1:1"}');
SELECT register_kafka_cluster('x', '{"security.protocol": "tls"}');
SELECT register_kafka_cluster('x', '{}', '{}');
SELECT register_kafka_cluster('x', '{}', '{"url": "http://a", "bearer.token": "hidden"}');
SELECT register_kafka_cluster('x', '{}', '{"url": "a:8081"}');
SELECT register_kafka_cluster('x', '{}', '{"url": "http://a,http://b"}');
SELECT register_kafka_cluster('x', '{}', '{"url": "http://me:hidden@a"}');
SELECT register_kafka_cluster('x', '{}', '{"url": "http://a", "bearer.auth.token": "t", "basic.auth.user.info": "u:p"}');
SELECT unregister_kafka_cluster('x');
SELECT unregister_kafka_cluster('x', if_exists => true);

-- A registry and the format REGISTRY go together.
CREATE ROLE regress_cluster_user;
SELECT create_namespace('framed', 'regress_cluster_user');
SELECT create_stream('framed', 'x', '{"format": "REGISTRY"}');
SELECT create_stream('framed', 'x', '{"schemaRegistry": "main"}');
SELECT create_stream('framed', 'x', '{"format": "REGISTRY", "schemaRegistry": "bare"}');
SELECT create_stream('framed', 'given', '{"format": "REGISTRY", "schemaRegistry": "main"}');
SELECT register_schema('framed', 'given', 'AVRO', '"int"');

-- An owner keeps what an administrator set, and needs a grant for any other.
SET ROLE regress_cluster_user;
SELECT register_kafka_cluster('x', '{}');
SELECT grant_kafka_cluster('main', 'regress_cluster_user');
SELECT revoke_kafka_cluster('main', 'regress_cluster_user');
SELECT unregister_kafka_cluster('main');
SELECT * FROM check_kafka_cluster('bare');
SELECT count(*) FROM kafka_clusters;
SELECT alter_stream('framed', 'given', '{"format": "REGISTRY", "schemaRegistry": "main", "partitions": 2}');
SELECT alter_stream('framed', 'given', '{"format": "REGISTRY", "schemaRegistry": "token", "partitions": 2}');
RESET ROLE;
SELECT grant_kafka_cluster('token', 'regress_cluster_user');
SET ROLE regress_cluster_user;
SELECT * FROM kafka_clusters;
SELECT alter_stream('framed', 'given', '{"format": "REGISTRY", "schemaRegistry": "token", "partitions": 2}');
RESET ROLE;

-- What a Kafka source can and cannot be.  Nothing commits, so no worker looks for the brokers.
BEGIN;
\set ON_ERROR_ROLLBACK on
SELECT create_stream('framed', 'x', '{"source": {"type": "KAFKA", "topic": "t"}}');
SELECT create_stream('framed', 'x', '{"source": {"type": "LOG", "topic": "t"}}');
SELECT create_stream('framed', 'x', '{"source": {"type": "KAFKA", "cluster": "main", "topic": "a b"}}');
SELECT create_stream('framed', 'x', '{"source": {"type": "KAFKA", "cluster": "bare", "topic": "t"}}');
SELECT create_stream('framed', 'x', '{"source": {"type": "KAFKA", "cluster": "main", "topic": "t"}, "partitions": 2}');
SELECT create_stream('framed', 'x', '{"source": {"type": "KAFKA", "cluster": "main", "topic": "t", "group": "g"}}');
SELECT create_stream('framed', 'y', '{"source": {"type": "KAFKA", "cluster": "main", "topic": "t", "group": "g"}}');
SELECT alter_stream('framed', 'x', '{}');
SELECT append('framed', 'x', '{}');
SELECT register_catalog('builtin', 'ICEBERG', '{"warehouse": "/nonexistent"}');
SELECT set_stream_policy('framed', 'x', '{"catalogRef": "builtin"}');
SELECT set_stream_policy('framed', 'x', '{"catalogRef": "builtin", "framework": {"writeMode": "UPSERT"}}');
SELECT set_stream_policy('framed', 'given',
    '{"catalogRef": "builtin", "framework": {"errorHandling": {"mode": "LOG", "dlqTopic": "x"}}}');
SELECT subscribe('framed', 'main', 'a)(b');
SELECT subscribe('framed', 'main', '');
SELECT subscribe('framed', 'main', '(.*)\1');
SELECT subscribe('framed', 'main', 'a.*', '{"source": {"topic": "t"}}');
SELECT subscribe('framed', 'main', 'a.*', '{"format": "REGISTRY"}');
SELECT subscribe('framed', 'main', 'a.*');
SET ROLE regress_cluster_user;
SELECT subscribe('framed', 'main', 'b.*');
SELECT create_stream('framed', 'y', '{"source": {"type": "KAFKA", "cluster": "main", "topic": "t"}}');
SELECT * FROM subscriptions;
SELECT unsubscribe('framed', 'main', 'a.*');
SELECT unsubscribe('framed', 'main', 'a.*');
ROLLBACK;

-- A stream is suspended when its cluster goes, and grants do not come back with the name.
SELECT register_catalog('framed', 'ICEBERG', '{"warehouse": "/nonexistent"}');
SELECT set_namespace_policy('framed', '{"catalogRef": "framed"}');
SELECT unregister_kafka_cluster('token');
SELECT register_kafka_cluster('token', '{}', '{"url": "https://127.0.0.1:1"}');
SELECT state, last_error FROM status WHERE namespace = 'framed';

SELECT drop_stream('framed', 'given'), drop_namespace('framed'), unregister_catalog('framed');
SELECT count(unregister_kafka_cluster(name)) FROM kafka_clusters;
DROP ROLE regress_cluster_user;
