-- Each model's three-shot prediction beside the annotated count.
SELECT model, count, predicted FROM predictions JOIN samples USING (record_id) WHERE shots = 3
