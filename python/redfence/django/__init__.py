"""A Django app with one migration, which installs the fence.

Add `"redfence.django"` to `INSTALLED_APPS`, and run `migrate`.
"""
