-- The split's protocol, and the constraints that it could not meet.
SELECT protocol, shortfalls FROM partition
