"""One Prefect task for each step of a run. The logic is in the plain functions that they wrap.

The second argument of `declare_task` follows the task's name in the UI: "encode balanced".
"""

from coinclusters.expectations import continuity, filters, results, snapshot
from coinclusters.pipeline import steps
from coinclusters.preprocessing import filtering
from coinclusters.tasks.decorator import declare_task

validate_snapshot = declare_task("validate", "{source}")(snapshot.validate_snapshot)
filter_rows = declare_task("filter", "{recipe.name}")(filtering.filter_rows)
validate_filters = declare_task("validate filters", "{recipe.name}")(filters.validate_filters)
select_model = declare_task("select model", "{recipe.name}")(steps.select_model)

encode = declare_task("encode", "{plan.recipe.name}")(steps.encode)
scale = declare_task("scale", "{plan.recipe.name}")(steps.scale)
run_pca = declare_task("PCA", "{plan.recipe.name}")(steps.run_pca)
compute_elbow = declare_task("elbow", "{plan.recipe.name}")(steps.compute_elbow)

validate_continuity = declare_task("validate size", "{recipe.name}")(continuity.validate_continuity)
apply_hysteresis = declare_task("hysteresis", "{plan.recipe.name}")(steps.apply_hysteresis)
cluster = declare_task("cluster", "{run.recipe.name}")(steps.cluster)
describe = declare_task("describe", "{run.recipe.name}")(steps.describe)
track = declare_task("track", "{run.recipe.name}")(steps.track)
validate_result = declare_task("validate result", "{run.recipe.name}")(results.validate_result)
