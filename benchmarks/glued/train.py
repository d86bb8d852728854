"""The digits workload as people glue it together today: Lightning, Hydra and MLflow."""

import logging
import os
import warnings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import hydra
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self, optimizer: str, lr: float, seed: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
        )

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch):
        self.score(batch, "val")

    def test_step(self, batch):
        self.score(batch, "test")

    def score(self, batch, split):
        logits, labels = self.net(batch[0]), batch[1]
        accuracy = (logits.argmax(1) == labels).float().mean()
        self.log_dict(
            {
                f"{split}/loss": nn.functional.cross_entropy(logits, labels),
                f"{split}/accuracy": accuracy,
            }
        )

    def configure_optimizers(self):
        if self.hparams.optimizer == "sgd":
            optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, 0.9, fused=True)
        else:
            optimizer = torch.optim.AdamW(self.parameters(), self.hparams.lr, fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs * 20)
        return [optimizer], [{"scheduler": cosine, "interval": "step"}]


def loaders() -> list[DataLoader]:
    """Whole batches are indexed at once, which is the quickest way through a DataLoader."""
    x, y = load_digits(return_X_y=True)
    rest, test = train_test_split(range(len(y)), test_size=270, stratify=y, random_state=0)
    train, val = train_test_split(rest, test_size=270, stratify=y[rest], random_state=0)
    x = torch.tensor((x - x[train].mean()) / x[train].std(), dtype=torch.float32)
    sets = [TensorDataset(x[rows], torch.tensor(y[rows])) for rows in (train, val, test)]
    return [
        DataLoader(each, None, sampler=BatchSampler(RandomSampler(each), size, False))
        for each, size in zip(sets, (64, 270, 270), strict=True)
    ]


@hydra.main(".", "config", "1.3")
def main(config) -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    torch.set_num_threads(1)  # This model is slower on two.
    lightning.seed_everything(config.seed, verbose=False)
    train, val, test = loaders()
    trainer = lightning.Trainer(
        max_epochs=30,
        logger=MLFlowLogger("digits", tracking_uri=config.uri),
        callbacks=[ModelCheckpoint(monitor="val/accuracy", mode="max")],
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(Classifier(config.optimizer, config.lr, config.seed), train, val)
    trainer.test(dataloaders=test, ckpt_path="best", verbose=False)


if __name__ == "__main__":
    main()
