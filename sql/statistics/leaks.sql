-- What a published split shares between train and the rest.
FROM leaks ORDER BY finding, split
