import yaml


def edited(config, name, **changes):
    """A copy of a config file beside it, with these keys replaced."""
    path = config.with_name(name)
    path.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | changes))
    return path
