"""Downloads the packages of an app with its own package manager. No submitted code runs in these installs."""
