# shellcheck shell=bash
practice_family
