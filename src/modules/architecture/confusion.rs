//! The confusion matrix and the metrics derived from it.

use serde::{Deserialize, Serialize};

/// The agreement of predicted species with true ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ClassificationMetrics {
    /// The fraction of correct predictions.
    pub accuracy: f64,
    /// Cohen's kappa: `accuracy` corrected for the agreement expected from random labels.
    pub kappa: f64,
    /// Per species, the fraction of its predictions that are correct; `None` if it was never predicted.
    pub precision: Vec<Option<f64>>,
    /// Per species, the fraction of its trees that are predicted correctly.
    pub recall: Vec<Option<f64>>,
    /// Tree counts, indexed by true species and then by predicted species.
    pub confusion_matrix: Vec<Vec<usize>>,
}

impl ClassificationMetrics {
    /// `truth` must contain at least two species.
    pub(crate) fn from_labels(truth: &[usize], predicted: &[usize]) -> Self {
        let (species, tree_count) = (0..truth.iter().max().map_or(0, |max_label| max_label + 1), truth.len() as f64);
        let mut counts = vec![vec![0; species.end]; species.end];
        truth.iter().zip(predicted).for_each(|(&truth, &predicted)| counts[truth][predicted] += 1);
        let count_label =
            |labels: &[usize], class: usize| labels.iter().filter(|&&label| label == class).count() as f64;
        let compute_correct_fractions = |labels| {
            species
                .clone()
                .map(|class| {
                    Some(counts[class][class] as f64 / count_label(labels, class))
                        .filter(|fraction| fraction.is_finite())
                })
                .collect()
        };
        let accuracy = count_correct(truth, predicted) as f64 / tree_count;
        let expected_agreement =
            species.clone().map(|class| count_label(truth, class) * count_label(predicted, class)).sum::<f64>()
                / (tree_count * tree_count);
        let (precision, recall) = (compute_correct_fractions(predicted), compute_correct_fractions(truth));
        Self {
            accuracy,
            kappa: (accuracy - expected_agreement) / (1.0 - expected_agreement),
            precision,
            recall,
            confusion_matrix: counts,
        }
    }
}

/// The number of indices at which `predicted` equals `truth`.
pub(crate) fn count_correct(truth: &[usize], predicted: &[usize]) -> usize {
    truth.iter().zip(predicted).filter(|(truth, predicted)| truth == predicted).count()
}

#[cfg(test)]
mod tests {
    #[test]
    fn metrics_match_analytic_values() {
        let confusion = super::ClassificationMetrics::from_labels(&[0, 0, 0, 0, 1, 1, 1, 1], &[0, 0, 1, 1, 1, 1, 1, 1]);
        assert_eq!((confusion.accuracy, confusion.kappa), (0.75, 0.5));
        assert_eq!(
            (confusion.precision, confusion.recall),
            (vec![Some(1.0), Some(4.0 / 6.0)], vec![Some(0.5), Some(1.0)])
        );
    }
}
