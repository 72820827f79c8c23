# shellcheck shell=bash
practice_family
sql -c "UPDATE events SET state = 'running' WHERE id = 32"
# Creating ahead is up to date, but for one day.
sed -e 's/^retire = true/premake = 3/' pgretire.toml | pgretire --config - run --once
