# A group of three with its etcd, on one host: QUORATE_PASSWORD=... docker compose -f tuning/compose.yaml up
# Clients on the same network take a, b and c as their Sentinels, and "orders" as the master name.
name: quorate

x-member: &member
  build: { context: .., dockerfile: tuning/Containerfile, target: quorate }
  restart: unless-stopped
  depends_on: [etcd]
  # A primary hands over and saves before it stops.
  stop_grace_period: 15m
  healthcheck:
    test: [CMD, curl, -fs, "http://127.0.0.1:9121/ready"]
    interval: 5s

services:
  etcd:
    build: { context: .., dockerfile: tuning/Containerfile, target: etcd }
    restart: unless-stopped
    command: [--advertise-client-urls, "http://etcd:2379"]
    volumes: [etcd:/data]
  a:
    <<: *member
    command: [--replica-announce-ip, a, --group, orders, --etcd, "http://etcd:2379",
              --requirepass, "${QUORATE_PASSWORD:?}", --masterauth, "${QUORATE_PASSWORD:?}"]
    volumes: [a:/data]
  b:
    <<: *member
    command: [--replica-announce-ip, b, --group, orders, --etcd, "http://etcd:2379",
              --requirepass, "${QUORATE_PASSWORD:?}", --masterauth, "${QUORATE_PASSWORD:?}"]
    volumes: [b:/data]
  c:
    <<: *member
    command: [--replica-announce-ip, c, --group, orders, --etcd, "http://etcd:2379",
              --requirepass, "${QUORATE_PASSWORD:?}", --masterauth, "${QUORATE_PASSWORD:?}"]
    volumes: [c:/data]

volumes: { etcd: {}, a: {}, b: {}, c: {} }
