from toolkit.tracking.dashboard.columns import typed_keys, varied_settings

SGD = {"optimizer": "sgd", "optimizer.lr": "0.1", "optimizer.momentum": "0.9", "seed": "0"}
ADAM = {"optimizer": "adam", "optimizer.lr": "0.001", "optimizer.adam.b1": "0.9", "seed": "0"}


def test_what_follows_from_a_choice_gets_no_column_unless_it_was_typed():
    assert varied_settings([SGD, ADAM], set()) == ["optimizer"]
    typed = typed_keys(["'+optimizer.lr=0.1'", "seed=0"])
    assert varied_settings([SGD, ADAM], typed) == ["optimizer", "optimizer.lr"]


def test_a_setting_from_a_file_counts_and_seeds_come_last():
    runs = [SGD | {"backend.threads": "1"}, SGD | {"optimizer.momentum": "0", "seed": "1"}]
    runs.append(SGD | {"backend.threads": "2"})
    assert varied_settings(runs, set()) == ["optimizer.momentum", "seed"]
