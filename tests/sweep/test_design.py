import pytest

pytestmark = pytest.mark.slow


def test_losses_are_never_ranked_by_their_own_values(study):
    found = study("-m loss=mse,cross_entropy trainer.monitor=val/loss")
    assert {each["metric"] for each in found["settings"]} == {"val/accuracy"}
    found = study(
        "compare loss=mse,cross_entropy trainer.monitor=val/loss study.trials=0 study.seeds=2", "c"
    )
    assert found["verdict"]["metric"] == "test/accuracy"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m optimizer.lr=0.1,-1", "optimizer.lr: expected a number of at least 0"),
        ("-m seed=range(101) data.split_seed=range(100)", "this grid has 10,100 trials"),
        ("-m seed=0,1 loss.delta=1", "no run uses this setting"),
        ("-m optimizer.lr=interval(0,1)", "use toolkit tune"),
        ("-m seed=0,1 study.seeds=3", "is for toolkit compare"),
        ("-m seed=0,1 sweep.worker=3", "Did you mean 'workers'"),
        ("-m seed=0,1 hydra/launcher=jobli", "Did you mean 'joblib'"),
        ("-m seed=0,1 hydra/launcher=joblib hydra.launcher.njobs=2", "njobs"),
        ("tune trainer.batch_size=interval(8,64)", "int(interval(a, b))"),
        (
            "tune model.dropout=interval(0,1)",
            "model.dropout: expected a number of at least 0 and below 1",
        ),
        ("tune optimizer.lr=tag(log,interval(0,1))", "above 0 for a logarithmic one"),
        ("tune data.val_fraction=0", "goes by validation data"),
        ("compare optimizer=sgd", "at least two candidates"),
        ("compare optimizer=sgd,adam seed=0,1", "study.seeds"),
        ("compare study.candidates={seed:[1,2],optimizer:[sgd,adam]}", "study.seeds"),
        ("compare optimizer=sgd,adam seed=int(interval(0,5))", "seed: cannot be searched"),
        ("tune study.space.data.split_seed=0,1", "data.split_seed: cannot be searched"),
        ("compare data=digits,diabetes", "in the task digits: name at least two candidates"),
        ("compare optimizer=sgd,adam study.baseline=lion", "no candidate 'lion'"),
        ("compare optimizer=sgd,adam study.tasks=[digits,diabetis]", "Did you mean 'diabetes'?"),
        ("compare optimizer=sgd,adam study.tasks=[]", "study.tasks has no task"),
        (
            "compare optimizer=sgd,adam study.tasks={a:{data:digits,model.hiden:3}}",
            "in the task a: model.hiden",
        ),
        ("compare optimizer=sgd,adam data=digits,diabetes model.hiden=3", "model.hiden"),
        ("compare data=digits,diabetes study.tasks=[digits]", "data: cannot be a list beside"),
        (
            "compare optimizer=sgd,adam study.tasks=[digits,diabetes] loss=ctc",
            "in the task digits: loss",
        ),
        ("compare experiment=studies/tabular_optimizers", "data.path is required"),
        ("-m seed=1,2 study.tasks=[digits]", "is for toolkit compare"),
        ("compare optimizer=sgd,adam study.budget=soon", "study.budget: expected a time above 0"),
        ("compare optimizer=sgd,adam study.splits=3 data.test_fraction=0.3", "Leave one out"),
        ("compare optimizer=sgd,adam study.splits=2000", "Lower data.test_folds, or in a"),
        ("compare optimizer=sgd,adam study.metric=time_to_target", "needs one trainer.target"),
        ("tune study.budget=1m", "is for toolkit compare"),
        ("compare optimizer=sgd,adam loss.delta=interval(1,2)", "no run uses this setting"),
        ("compare optimizer=sgd,adam study.trials=6000", "this study has 48,048 trials"),
    ],
)
def test_nothing_starts_unless_every_trial_is_valid(study, here, line, message):
    assert message in study(line, status=2)
    assert not any(here.iterdir())
