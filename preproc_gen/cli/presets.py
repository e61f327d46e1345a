import click


@click.command("presets")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the presets, or print one as a spec to edit."""
    from preproc_gen.spec.loading import as_yaml, spec_from
    from preproc_gen.spec.presets import load_preset, preset_names
    from preproc_gen.table import table

    if name:
        preset = load_preset(name)
        click.echo(f"# {preset.summary}\n# Source: {preset.source}")
        click.echo(as_yaml(spec_from({"preset": preset.name})), nl=False)
    else:
        rows = [[each.name, each.summary] for each in map(load_preset, preset_names())]
        click.echo(table(["preset", "for"], rows))
