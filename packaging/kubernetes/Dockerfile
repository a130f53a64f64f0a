# The server's image, which is also the engine's. Its context is a folder that holds the static `holdpen`.
ARG KUBECTL=registry.k8s.io/kubectl:v1.34.1
FROM $KUBECTL AS kubectl

FROM debian:bookworm-slim
COPY --from=kubectl /bin/kubectl /usr/local/bin/
COPY holdpen /usr/local/bin/
ENTRYPOINT ["holdpen"]
