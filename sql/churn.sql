-- Find what drives churn, choose a model on earlier customers, and rank the later ones by risk.
-- Run: duckreg - < sql/churn.sql

CREATE TABLE customers AS
SELECT * EXCLUDE (odds), if(hash(id, 'luck') % 1000 < 1000 * odds / (1 + odds), 'yes', 'no') AS churned
FROM (
    SELECT
        range AS id,
        2022 + range // 1000 AS cohort,
        ['monthly', 'yearly', 'trial'][(hash(range, 'plan') % 3)::INTEGER + 1] AS plan,
        20 + hash(range, 'price') % 600 / 10 AS price,
        (hash(range, 'tickets') % 5)::INTEGER AS tickets,
        exp(-3 + 0.03 * price + 0.4 * tickets - 1.2 * (plan = 'yearly')::INTEGER) AS odds
    FROM range(4000)
);

-- 'yes' sorts after 'no', so it is the event.
SELECT term, exp(estimate) AS odds_ratio, exp(conf_low) AS low, exp(conf_high) AS high
FROM logistic_fit(customers, 'churned ~ plan + price + tickets')
WHERE feature IS NOT NULL;

CREATE TABLE churn_model AS
WITH earlier AS (FROM customers WHERE cohort < 2025)
FROM lasso_cv(earlier, 'churned ~ plan * (price + tickets)', family := 'binomial',
              standardize := true, fold_column := 'cohort', split := 'forward', n_penalties := 30);

WITH later AS (FROM customers WHERE cohort = 2025)
FROM linear_score(later, 'churned', churn_model);

SELECT id, plan, price, tickets, prediction AS risk
FROM linear_predict(customers, churn_model)
WHERE cohort = 2025 AND churned = 'no'
ORDER BY risk DESC
LIMIT 5;
