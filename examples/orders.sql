CREATE TABLE orders (
  order_id   BIGINT NOT NULL,
  customer   VARCHAR(40) NOT NULL,
  item       VARCHAR,
  quantity   INTEGER,
  unit_price DECIMAL(8,2),
  shipped_on DATE
);
