"""Presentation: the contact sheet, the HTML report, and descriptions of a network's layers."""
