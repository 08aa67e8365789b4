"""Load the deployments of `serve` from the packaged prefect.yaml and from the data directory."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.core.strict_model import StrictModel, format_validation_error
from coinclusters.core.terminal import print_stderr
from coinclusters.recipes.built_in import BUILT_IN_RECIPES, load_coin_recipes
from coinclusters.sources.vendors.registry import has_coin_list_key


@dataclass(frozen=True, kw_only=True)
class DeploymentOptions:
    """The options of `serve` that modify the built-in deployments.

    Attributes:
        cron: A cron expression that replaces each schedule.
        recipes: The names or paths of the recipes for `daily` and `inbox`.
        is_market_scheduled: Whether `market` keeps its schedule.
    """

    cron: str | None = None
    recipes: Sequence[str] = ()
    is_market_scheduled: bool = False


class _Schedule(StrictModel):
    cron: str
    timezone: str = "UTC"


class _DeploymentSpec(StrictModel):
    name: str
    entrypoint: str
    description: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    schedules: tuple[_Schedule, ...] = ()


class _DeploymentsFile(StrictModel):
    deployments: tuple[_DeploymentSpec, ...] | None = None


def load_deployments(home: Home, options: DeploymentOptions) -> list[Any]:
    """Return the built-in deployments with `options` applied, followed by those of `home`.

    A deployment in `home` replaces a built-in one with the same flow and name.

    Returns:
        Prefect's `RunnerDeployment` objects.

    Raises:
        CoinclustersError: An option or deployments.yaml is invalid.
    """
    built_in = [_build_deployment(spec, home) for spec in _read_built_in_specs(options)]
    custom = [_build_deployment(spec, home) for spec in _read_custom_specs(home)]
    names = [deployment.full_name for deployment in custom]
    for name in names:
        if names.count(name) > 1:
            raise CoinclustersError(f"{home.deployments} has {name} twice. Rename one of them.")
    return list({deployment.full_name: deployment for deployment in built_in + custom}.values())


def _read_built_in_specs(options: DeploymentOptions) -> list[_DeploymentSpec]:
    load_coin_recipes(options.recipes)  # An invalid recipe fails now, not in a scheduled run.
    recipes = [
        name if name in BUILT_IN_RECIPES else str(Path(name).absolute()) for name in options.recipes
    ]
    document = yaml.safe_load((files("coinclusters.flows") / "prefect.yaml").read_bytes())
    entries = {entry["name"]: entry for entry in document["deployments"]}
    for name in ("daily", "inbox"):
        entries[name]["parameters"] = {"recipes": recipes or None}
    if not has_coin_list_key():
        print_stderr("CRYPTOCOMPARE_API_KEY is not set, so the live fetch is not scheduled.")
        del entries["daily"]["schedules"]
    if not options.is_market_scheduled:
        del entries["market"]["schedules"]
    return [
        _DeploymentSpec(
            name=entry["name"],
            entrypoint=entry["entrypoint"],
            description=entry["description"],
            parameters=entry.get("parameters", {}),
            schedules=tuple(
                _Schedule(cron=options.cron or schedule["cron"])
                for schedule in entry.get("schedules", ())
            ),
        )
        for entry in entries.values()
    ]


def _read_custom_specs(home: Home) -> tuple[_DeploymentSpec, ...]:
    if not home.deployments.exists():
        return ()
    try:
        document = yaml.safe_load(home.deployments.read_bytes())
        return _DeploymentsFile.model_validate(document or {}).deployments or ()
    except ValidationError as error:
        raise CoinclustersError(f"{home.deployments}: {format_validation_error(error)}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise CoinclustersError(f"{home.deployments} is not valid YAML: {error}") from None


def _build_deployment(spec: _DeploymentSpec, home: Home) -> Any:
    from prefect.exceptions import ParameterTypeError
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    try:
        module_name, _, flow_name = spec.entrypoint.replace(":", ".").rpartition(".")
        flow = getattr(import_module(module_name), flow_name)
        _validate_parameters(spec, flow)
        # With an explicit `home`, a queued run cannot end up in the next `serve`'s data directory.
        defaults = {"home": str(home.directory)} if "home" in flow.parameters.properties else {}
        return flow.to_deployment(
            name=spec.name,
            description=spec.description,
            parameters=defaults | spec.parameters,
            schedules=[Cron(entry.cron, timezone=entry.timezone) for entry in spec.schedules],
            paused=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ImportError as error:
        raise CoinclustersError(
            f"The deployment {spec.name} could not import a module ({error}). Check its "
            "entrypoint, or reinstall coinclusters and what it depends on."
        ) from None
    except (AttributeError, ParameterTypeError, ValueError) as error:
        raise CoinclustersError(f"The deployment {spec.name} is wrong: {error}") from None


def _validate_parameters(spec: _DeploymentSpec, flow: Any) -> None:
    valid_names = flow.parameters.properties
    if unknown_names := spec.parameters.keys() - valid_names:
        raise ValueError(
            f"there is no parameter {min(unknown_names)}, only {', '.join(valid_names)}"
        )
    if spec.schedules:  # Without a schedule, the form can supply required parameters.
        flow.validate_parameters(spec.parameters)
    recipes = spec.parameters.get("recipes")
    if isinstance(recipes, list):
        load_coin_recipes([*map(str, recipes)])
