-- By how many percent does revenue move when the price rises by one percent?
-- Each store and each week gets an effect, so only differences within them count.
-- Run: cat sql/sales.sql sql/elasticity.sql | duckreg -

CREATE VIEW weekly AS SELECT *, date_trunc('week', day) AS week FROM sales;

SELECT term, estimate AS elasticity, conf_low, conf_high, r2_within, n_obs
FROM ols_fit(weekly, 'log(revenue) ~ log(price) + ads + weather | store + week', cluster := 'week')
WHERE term = 'log(price)';
