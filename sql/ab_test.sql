-- An A/B test: does either of two offers raise revenue, and does that depend on the price?
-- Run: cat sql/sales.sql sql/ab_test.sql | duckreg -

-- Each day gets one arm at random. Offer a adds 10. Offer b adds 20, and more at high prices.
CREATE TABLE trial AS
SELECT day, store, arm, price,
    revenue + CASE arm WHEN 'a' THEN 10 WHEN 'b' THEN 20 + 8 * (price - 10) ELSE 0 END AS revenue,
    ads
FROM (SELECT *, ['control', 'a', 'b'][(hash(day, 'arm') % 3)::INTEGER + 1] AS arm FROM sales);

-- With the price centred, an arm's own term is its effect at a price of 10.
-- Arms were dealt by day, so the errors are clustered by day.
CREATE TABLE model AS
FROM ols_fit(trial, 'revenue ~ C(arm, reference=''control'') * I(price - 10) + ads + store',
             cluster := 'day', covariance := true);

SELECT term, estimate, conf_low, conf_high, p_value FROM model WHERE contains(feature, 'arm');

-- Does either offer do anything at a price of 10? The last row tests both at once.
FROM linear_test(model, ['`arm=a` = 0', '`arm=b` = 0']);

-- How much better is b than a at a price of 12?
FROM linear_test(model, [
    '`arm=b` + 2 * `arm=b:I(price - 10)` = `arm=a` + 2 * `arm=a:I(price - 10)`']);

-- What each arm would earn in one setting.
WITH setting AS (
    SELECT unnest(['control', 'a', 'b']) AS arm, 12 AS price, 50 AS ads, 'north' AS store)
FROM linear_predict(setting, model, interval := 'confidence');
