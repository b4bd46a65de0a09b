# From the repository's root: docker build -f deploy/kubernetes/Dockerfile -t stallscope:0.1.0 .
# NVIDIA's library is loaded at run time, so the base needs glibc 2.34 or later, and libgcc.
ARG BASE=debian:bookworm-slim

# To skip this stage, unpack the tarball and pass its folder as --build-context built=FOLDER.
FROM rust:1.95-bookworm AS compiler
WORKDIR /source
COPY . .
RUN cargo install --locked --path stallscope-user --root /built

FROM scratch AS built
COPY --from=compiler /built /

FROM $BASE
COPY --from=built /bin/stallscope /usr/local/bin/stallscope
ENTRYPOINT ["stallscope"]
CMD ["serve"]
