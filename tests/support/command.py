"""Runs the `ledgerflow` command in this process, on the kit's ledger."""

import json

from click.testing import CliRunner

from ledgerflow.cli import cli


class Command:
    def __init__(self, database_url=None):
        self._runner = CliRunner(env={"LEDGERFLOW_DATABASE_URL": database_url, "LEDGERFLOW_APP": None})

    def __call__(self, *args, code=0, **options):
        result = self._runner.invoke(cli, list(map(str, args)), catch_exceptions=False, **options)
        assert code in (None, result.exit_code), result.output
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)
