# Each target first installs what it lacks, through scripts/install.
# PGRETIRE_PG_BIN=/folder/of/initdb chooses among several versions of PostgreSQL.

# conda-forge has neither pg_partman nor pgbouncer. Where there is no apt or Homebrew,
# `make test WITHOUT='pg_partman pgbouncer'` leaves out the tests with those words in their names.
WITHOUT =

.PHONY: demo test soak bench lint dist image

demo:
	@scripts/install postgresql
	cargo run --bin pgretire -- demo

test:
	@scripts/install postgresql openssl minio-server duckdb-cli $(filter-out $(WITHOUT),pg_partman pgbouncer prometheus)
	@scripts/build-released
	cargo test --workspace --no-fail-fast -- $(addprefix --skip ,$(WITHOUT))
	$(if $(WITHOUT),@echo 'Not run: the tests that need $(WITHOUT)')

soak:
	@scripts/install postgresql
	PGRETIRE_HISTORIES=10000 cargo test --release --workspace --test races

bench:
	@scripts/install postgresql pg_partman pg-partsmith duckdb-postgres
	PATH="$$PATH:$(CURDIR)/target/peers/bin" cargo bench --workspace --bench suite -- $(PARTS)

lint:
	@scripts/install shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps
	shellcheck .ci/run scripts/* packaging/debian/*
	scripts/lint-packaging

dist:
	@scripts/install dpkg-dev
	cargo build --release --locked --bin pgretire
	scripts/make-deb "$${CARGO_TARGET_DIR:-target}/release/pgretire"

image:
	@scripts/install buildah
	cargo build --release --locked --bin pgretire
	scripts/make-image "$${CARGO_TARGET_DIR:-target}/release/pgretire"
