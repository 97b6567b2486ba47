"""Gives the app the label `redfence`, which would otherwise be `django`."""

from django.apps import AppConfig


class RedfenceConfig(AppConfig):
    name = "redfence.django"
    label = "redfence"
