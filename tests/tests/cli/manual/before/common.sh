# shellcheck shell=bash
# Each other script here runs before the page of its name, and makes what that page takes for granted.

sql() {
    psql -Xq -v ON_ERROR_STOP=1 "$DATABASE_URL" "$@"
}

# Prints the first block of a language in Getting started.
first_block() {
    awk -v fence="\`\`\`$1" 'inside && $0 == "```" { exit } inside; $0 == fence { inside = 1 }' \
        "$REPOSITORY/docs/getting-started.md"
}

practice_table() {
    first_block sql | sql
}

# The practice table with its config file, before the first run.
practice_family() {
    practice_table
    first_block toml >pgretire.toml
    sed -i.old 's/^retire = false/retire = true/' pgretire.toml
    pgretire migrate
}
