"""Fixtures that several test files share."""

from yarn_fixtures import resource_manager, yarn

__all__ = ["resource_manager", "yarn"]
