# From the repository's root: docker build -f deploy/Dockerfile -t faro:0.2.0 .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY benches benches
COPY fuzz fuzz
COPY src src
COPY tests/privileged tests/privileged
RUN cargo build --locked --release

FROM rust:1-bookworm AS node-marker
WORKDIR /src
COPY integrations/node-marker .
RUN cargo build --locked --release

FROM maven:3-eclipse-temurin-17 AS plugin
WORKDIR /src
COPY integrations/spark .
RUN mvn --batch-mode --quiet package

FROM debian:bookworm-slim
COPY --from=build /src/target/release/faro /usr/bin/faro
COPY --from=node-marker /src/target/release/faro-node-marker /usr/bin/faro-node-marker
COPY --from=plugin /src/target/faro-spark.jar /usr/share/faro/faro-spark.jar
COPY deploy/seccomp.json /usr/share/faro/seccomp.json
COPY LICENSE /usr/share/doc/faro/LICENSE
# 185 is the user of Spark's own images, whose files faro must read and delete.
RUN useradd --system --uid 185 --user-group --home-dir /var/lib/faro faro \
    && install -d -o faro -g faro -m 0700 /var/lib/faro
USER 185:185
# Both the daemon and the commands that ask it look here.
ENV STATE_DIRECTORY=/var/lib/faro
EXPOSE 7337 7338
ENTRYPOINT ["faro"]
CMD ["serve"]
