"""The tensor as a scikit-learn estimator, and a torch module as its dictionary."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from test_spectrum import slow_manifold

import koopmanrl
from koopmanrl import InputError
from koopmanrl.koopman_tensor import Gaussians, KoopmanTensor, Monomials

x, u, x_next = slow_manifold(0, push=0.2)
X = np.hstack([x, u])


def test_a_clone_has_the_settings_and_not_the_fit():
    tensor = KoopmanTensor(Monomials(1) + Gaussians(5), Monomials(1), Ridge(0.1)).fit(x, u, x_next)
    other = clone(tensor)
    assert not hasattr(other, "K") and other.state_dictionary.parts[1].centres is None
    assert other.get_params()["regressor__alpha"] == 0.1 and other.regressor is not tensor.regressor
    assert np.array_equal(other.fit(X, x_next).predict(X), tensor.predict(x, u))
    assert not hasattr(tensor.set_params(regressor="ridge"), "K")


@pytest.mark.parametrize(
    "grid", [{"state_dictionary": [Monomials(1), Monomials(2)]}, {"state_dictionary__order": [1, 2]}], ids=str
)
def test_a_grid_search_finds_the_dictionary_that_is_exact(grid):
    tensor = KoopmanTensor(Monomials(1), Monomials(1))
    search = GridSearchCV(tensor, grid | {"regressor": [Ridge(100.0), "ols"]}, cv=3, error_score="raise").fit(X, x_next)
    assert search.best_estimator_.state_dictionary.order == 2 and search.best_params_["regressor"] == "ols"
    assert search.best_score_ == pytest.approx(1) and np.allclose(search.predict(X), x_next)


def test_mistakes_are_named():
    tensor = KoopmanTensor(Monomials(1), Monomials(1))
    with pytest.raises(InputError, match="state_dictionary__order"):
        tensor.set_params(state_dictionary__ordre=2)
    with pytest.raises(InputError, match="and then the actions"):
        tensor.fit(x, x_next)
    with pytest.raises(InputError, match="does not take points of 2 columns"):
        KoopmanTensor(torch.nn.Linear(3, 4), Monomials(1)).fit(x, u, x_next)


class Square(torch.nn.Module):
    def forward(self, points):
        return torch.nn.functional.dropout(points[:, :1] ** 2, training=self.training)


def test_a_module_gives_its_features_and_their_gradient():
    tensor = KoopmanTensor(Monomials(1) + Square(), Monomials(1)).fit(x, u, x_next)
    np.testing.assert_allclose(tensor.predict(x, u), x_next, atol=1e-12)
    np.testing.assert_allclose(tensor.state_dictionary.vjp(x, np.eye(4)[3]), 2 * x * [1, 0])


def test_an_agent_takes_a_module_and_leaves_it_as_it_was():
    torch.manual_seed(0)
    module = torch.nn.Linear(3, 4)
    result = koopmanrl.train("skvi", "LinearSystem-v0", state_dictionary=Monomials(1) + module, num_rounds=1)
    assert result.summary["evaluation"]["cost_ratio"] < 1.01
    assert module.training and module.weight.dtype == torch.float32 and module.weight.grad is None
