# A gateway for a team, whose agents each run in a container of their own. docs/deploy.md has the steps.
name: acp-gateway-team

services:
  gateway:
    image: ${GATEWAY_IMAGE:-acp-gateway}
    env_file: .env # the tokens and keys that gateway.yaml names
    ports:
      - 127.0.0.1:2468:2468 # put a proxy with TLS in front before you publish it further
    volumes:
      - data:/data
      - workspace:/workspace
      - ./gateway.yaml:/config/gateway.yaml:ro
      # Whoever holds this socket is root on the host. Agents never get it.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?set it to the number of the group that owns the engine's socket}
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    restart: unless-stopped
    stop_grace_period: 45s # longer than timeouts.drain

volumes:
  data:
  workspace:
