"""A counting model that reveals which exemplars it was given."""

from phytoset.counting.inputs import CountPrediction
from phytoset.execution.counting_model import CountingModel


class ExemplarEcho(CountingModel):
    """Predicts the centres of the exemplars: the positive ones, then the negative ones."""

    supports_negative_exemplars = True

    def predict_counts(self, inputs):
        for sample in inputs:
            exemplars = (*sample.exemplars, *sample.negative_exemplars)
            centres = [[(x0 + x1) / 2, (y0 + y1) / 2] for _, (x0, y0, x1, y1) in exemplars]
            yield CountPrediction(len(sample.exemplars), centres)
