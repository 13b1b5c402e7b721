"""The columns of each result, after its keys, and their types."""

from collections.abc import Sequence

_MODEL = ("n_obs", "n_dropped", "r2", "status", "feature", "level", "fill")

INFERENCE = ("std_error", "statistic", "p_value", "conf_low", "conf_high")
HELD_OUT = ("cv_mse", "cv_se")
OLS = ("term", "estimate", *INFERENCE, *_MODEL)
PENALISED = ("term", "estimate", "penalty", "dual_gap", *_MODEL)
ELASTIC_NET = ("term", "estimate", "penalty", "l1_ratio", "dual_gap", *_MODEL)
SUMMARY = (
    "n_obs", "n_dropped", "df_resid", "r2", "adj_r2", "sigma",
    "f_statistic", "f_p_value", "aic", "bic", "condition_number",
)  # fmt: skip
CORRELATION = ("feature_a", "feature_b", "corr", "p_value", "n_obs")
COVARIANCE = ("feature_a", "feature_b", "cov", "n_obs")
VIF = ("term", "vif")
SCORE = ("n_obs", "r2", "rmse", "mae")
TEST = ("hypothesis", "estimate", *INFERENCE)
IMPORTANCE = ("feature", "importance", "n_obs")
DEVICES = ("name", "total_memory", "allocated_memory", "reserved_memory")

# No key may have one of these names.
MODEL_COLUMNS = tuple(dict.fromkeys((*OLS, *ELASTIC_NET, "step", *HELD_OUT)))

# Columns that only an option brings.
DEFINED = ("response", "offset", "definition")
FAMILY = ("family", "event")
STORED_COVARIANCE = ("covariance_root", "df_resid", "sigma")
WITHIN = ("r2_within",)
BROUGHT = (*DEFINED, *FAMILY, *STORED_COVARIANCE, *WITHIN, "cv_deviance")

# What `score` adds for a model that is not least squares.
FAMILY_SCORES = ("log_loss", "auc", "deviance")

# SQL keeps keys in lists, so that they keep their types. A result has the places of its rows' keys,
# those of the slices of `score`, and each row's rank among those of its model.
PLACE, SLICE, RANK = "__duckreg_place", "__duckreg_slice", "__duckreg_rank"

_TEXT = {
    "name", "term", "status", "feature", "level", "feature_a", "feature_b", "hypothesis", "target",
    *DEFINED, *FAMILY,
}  # fmt: skip
_COUNTS = {"n_obs", "n_dropped", "df_resid", "step", *DEVICES[1:], PLACE, SLICE, RANK}


def prediction_columns(output: str, targets: Sequence[str], interval: bool) -> list[str]:
    stems = [f"{output}_{target}" for target in targets] or [output]
    return [stem + end for stem in stems for end in (("", "_low", "_high") if interval else ("",))]


def sql_type(column: str) -> str:
    if column == "covariance_root":
        return "DOUBLE[]"
    return "VARCHAR" if column in _TEXT else "BIGINT" if column in _COUNTS else "DOUBLE"
