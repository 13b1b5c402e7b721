-- Made-up sales for the recipes and the manual: three stores, 400 days, some values of `ads` missing.
-- md5 stands in for random draws, so every version of DuckDB makes the same rows.
CREATE TABLE sales AS
SELECT * REPLACE (if(md5_number(day || store) % 25 = 0, NULL, ads) AS ads)
FROM (
    SELECT
        DATE '2025-01-01' + (range // 3)::INTEGER AS day,
        ['north', 'south', 'west'][range % 3 + 1] AS store,
        ['sun', 'rain', 'cloud'][(md5_number('sky' || range) % 3)::INTEGER + 1] AS weather,
        8 + (md5_number('price' || range) % 400)::INTEGER / 100 AS price,
        (md5_number('ads' || range) % 100)::DOUBLE AS ads,
        500 - 20 * price + 1.5 * ads + 40 * (range % 3) - 25 * (weather = 'rain')::INTEGER
            + (md5_number('noise' || range) % 600)::INTEGER / 10 AS revenue
    FROM range(1200)
);
