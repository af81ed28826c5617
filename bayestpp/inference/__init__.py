"""Engines that turn a model and events into posterior draws."""
