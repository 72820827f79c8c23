# shellcheck shell=bash
practice_family
sql -c "UPDATE events SET state = 'running' WHERE id = 33"
sed -e 's/^retire = true/retire = false/' pgretire.toml | pgretire --config - run --once
