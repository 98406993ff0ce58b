-- One line for each model and split: a counter's errors with three exemplars, or top-1 accuracies.
SELECT format(
    '{:<4}  {:<13} {}  ({})',
    split,
    model,
    coalesce(
        format('MAE {:7.2f}  RMSE {:7.2f}', mae, rmse),
        format('macro top-1 {:.3f}  top-1 {:.3f}', macro_top_k, top_k)
    ),
    split_part(variant, ':', 1)
)
FROM benchmark
WHERE shots = 3 OR k = 1
ORDER BY split, mae, macro_top_k DESC
