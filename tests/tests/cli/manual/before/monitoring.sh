# shellcheck shell=bash
practice_family
pgretire run --once
