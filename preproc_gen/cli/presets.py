"""This module defines the `presets` command."""

import click


@click.command("presets")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the presets, or print one as a spec to edit."""
    from preproc_gen.checks.text_table import table
    from preproc_gen.resolve.loading import as_yaml, spec_from
    from preproc_gen.resolve.presets import load_preset, preset_names

    if name:
        preset = load_preset(name)
        click.echo(f"# {preset.summary}\n# Source: {preset.source}")
        click.echo(as_yaml(spec_from({"preset": preset.name})), nl=False)
    else:
        rows = [[preset_name, load_preset(preset_name).summary] for preset_name in preset_names()]
        click.echo(table(["preset", "for"], rows))
