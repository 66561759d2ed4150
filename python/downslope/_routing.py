"""How the metadata that is given to a search reaches its splitter and its scorer."""

from numbers import Integral
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from ._dlpack import in_numpy_types
from ._estimator import LinearEstimator, parameters
from ._inputs import Metadata


@parameters
class SearchEstimator(LinearEstimator):
    """An estimator that chooses its penalty by cross-validation."""

    cv: Any = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Choose the penalty, and fit all rows with it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            A split that has no weight on one of its sides is skipped.
        offset : array-like of shape (n_samples,), optional
            A known part of each row's score.
        **params
            ``groups``, the group of each row, goes to the splitter. If `cv` is a number or None, each group stays
            within one fold. With scikit-learn's metadata routing enabled, this is instead whatever the splitter
            and the scorer have requested.

        Returns
        -------
        self
        """
        self._fit_rows(X, in_numpy_types(y), sample_weight, offset, self._route("fit", sample_weight, params))
        return self

    def get_metadata_routing(self) -> Any:
        """Return the requests of this estimator, of its splitter and of its scorer."""
        own_requests, router = super().get_metadata_routing(), MetadataRouter(owner=type(self).__name__)
        if not (self.cv is None or isinstance(self.cv, Integral)):
            router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        if self._scorer_has_requests():
            callers = MethodMapping().add(caller="fit", callee="score")
            if self._scores_with_scorer():
                callers.add(caller="score", callee="score")
                # Unless the user has said otherwise, the scorer alone decides whether `score` gets weights.
                if own_requests.score.requests.get("sample_weight", False) is None:
                    own_requests.score.add_request(param="sample_weight", alias=UNUSED)
            router.add(scorer=self.scoring, method_mapping=callers)
        return router.add_self_request(own_requests)

    def _scores_with_scorer(self) -> bool:
        """Tell whether the method ``score`` uses ``scoring`` too."""
        return False

    def _scorer_has_requests(self) -> bool:
        """Tell whether ``scoring`` is an object that can request metadata. A name or a plain function cannot."""
        return hasattr(getattr(self, "scoring", None), "get_metadata_routing")

    def _route(self, method: str, sample_weight: ArrayLike | None, params: dict[str, Any]) -> Metadata:
        if not get_config()["enable_metadata_routing"]:
            if unknown := sorted(params.keys() - ({"groups"} if method == "fit" else set())):
                raise ValueError(
                    f"passing {', '.join(unknown)} to {type(self).__name__}.{method} is only supported if "
                    "enable_metadata_routing=True; set that with sklearn.set_config"
                )
            return Metadata(splitter={name: value for name, value in params.items() if value is not None})
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        routed = process_routing(self, method, **weights, **params)
        return Metadata(
            splitter=routed.get("splitter", {}).get("split", {}),
            scorer=routed["scorer"]["score"] if self._scorer_has_requests() else None,
        )
