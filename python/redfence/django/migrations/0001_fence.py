"""Installs the fence in each PostgreSQL database. Undoing it keeps the fence and its tokens."""

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from redfence import fence


def install(_apps: object, editor: BaseDatabaseSchemaEditor) -> None:
    if editor.connection.vendor == "postgresql":
        fence.install(editor.connection)


class Migration(migrations.Migration):
    initial = True
    operations = [migrations.RunPython(install, migrations.RunPython.noop)]  # noqa: RUF012
