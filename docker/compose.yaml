# Five independent nodes on 127.0.0.1:7001 to 7005:
#
#     docker compose -f docker/compose.yaml up -d --wait
#     export REDFENCE_NODES=127.0.0.1:7001,127.0.0.1:7002,127.0.0.1:7003,127.0.0.1:7004,127.0.0.1:7005
#     redfence init
#
# Without `init`, new nodes grant no lock for a minute. The same goes for nodes that were all stopped and
# started again; if nobody holds a lock, `redfence init --force` ends that wait.
#
# In production, give each node a machine of its own, and a password and TLS.
#
# REDFENCE_REDIS_PASSWORD   the password of every node; none by default
# REDFENCE_REDIS_IMAGE      another image with redis-server and redis-cli
# REDFENCE_PORT_PREFIX      the ports without their last digit

x-node: &node
  image: ${REDFENCE_REDIS_IMAGE:-redis:8}
  command: [redis-server, /etc/redfence/redis.conf, --requirepass, "${REDFENCE_REDIS_PASSWORD:-}"]
  # A node may come straight back: clients keep it in quarantine for as long as is needed.
  restart: unless-stopped
  environment:
    REDISCLI_AUTH: ${REDFENCE_REDIS_PASSWORD:-}
  healthcheck:
    # Without -e, redis-cli exits 0 on any reply, even NOAUTH or LOADING.
    test: [CMD, redis-cli, -e, ping]
    interval: 5s

x-config: &config ./redis.conf:/etc/redfence/redis.conf:ro

services:
  redis-a:
    <<: *node
    ports: ["127.0.0.1:${REDFENCE_PORT_PREFIX:-700}1:6379"]
    volumes: [*config, "data-a:/data"]
  redis-b:
    <<: *node
    ports: ["127.0.0.1:${REDFENCE_PORT_PREFIX:-700}2:6379"]
    volumes: [*config, "data-b:/data"]
  redis-c:
    <<: *node
    ports: ["127.0.0.1:${REDFENCE_PORT_PREFIX:-700}3:6379"]
    volumes: [*config, "data-c:/data"]
  redis-d:
    <<: *node
    ports: ["127.0.0.1:${REDFENCE_PORT_PREFIX:-700}4:6379"]
    volumes: [*config, "data-d:/data"]
  redis-e:
    <<: *node
    ports: ["127.0.0.1:${REDFENCE_PORT_PREFIX:-700}5:6379"]
    volumes: [*config, "data-e:/data"]

volumes:
  data-a:
  data-b:
  data-c:
  data-d:
  data-e:
