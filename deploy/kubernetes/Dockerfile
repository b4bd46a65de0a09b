# From the repository's root: docker build -f deploy/kubernetes/Dockerfile -t stallscope:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path stallscope-user --root /built

# NVIDIA's library is loaded at run time, and needs glibc.
FROM debian:bookworm-slim
COPY --from=build /built/bin/stallscope /usr/local/bin/stallscope
ENTRYPOINT ["stallscope"]
CMD ["serve"]
