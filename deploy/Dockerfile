# Build from the repository's root: docker build -f deploy/Dockerfile -t schemagate .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Without the demo, the binary has no librdkafka in it.
RUN cargo install --locked --no-default-features --path . --root /out && strip /out/bin/schemagate

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/schemagate /usr/local/bin/schemagate
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 19092 9464
ENTRYPOINT ["/usr/local/bin/schemagate"]
CMD ["run", "--config", "/etc/schemagate/schemagate.yaml"]
