# One server with TLS and tokens. docs/operations/deployment.md says how to make the three secrets.
#
#   docker compose -f deploy/compose.yaml up
#   docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up
name: gradwire
services:
  server:
    image: gradwire
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - --tls_cert=/run/secrets/gradwire/tls.crt
      - --tls_key=/run/secrets/gradwire/tls.key
      - --tokens=/run/secrets/gradwire/tokens
      - --metrics_listen=0.0.0.0:9090
    ports:
      - "50051:50051"
      - "127.0.0.1:9090:9090"
    volumes:
      - cache:/var/cache/gradwire
      # A folder, since a file mounted alone would not follow an editor that replaces it.
      - type: bind
        source: ${GRADWIRE_SECRETS:?name the folder that holds tls.crt, tls.key and tokens}
        target: /run/secrets/gradwire
        read_only: true
        bind: {selinux: z}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s
volumes:
  cache:
