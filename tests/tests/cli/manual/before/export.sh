# shellcheck shell=bash
practice_table
