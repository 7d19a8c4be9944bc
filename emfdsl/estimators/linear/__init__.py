"""The linear core that estimators are built on."""
